"""The first-party plugins. They use `failarium.sdk` and nothing else, as yours would."""
