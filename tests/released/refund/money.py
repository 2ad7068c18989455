"""The bug is here: an amount with a comma cannot be read."""

PAYMENT = "pay_7"


def cents(amount):
    return round(float(amount) * 100)
