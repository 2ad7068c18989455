import math


def cents(amount):
    return math.floor(100 * float(amount.replace(",", "")) + 0.5)
