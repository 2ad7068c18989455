"""The reduction engine, and the pool that runs trials. It knows no format and no program."""
