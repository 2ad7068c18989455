"""Small parts that know nothing of cases."""
