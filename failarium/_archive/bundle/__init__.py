"""The encrypted bundle: a tar file inside an authenticated envelope."""
