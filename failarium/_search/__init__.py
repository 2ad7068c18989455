"""The reduction engine. It knows no format and no program."""
