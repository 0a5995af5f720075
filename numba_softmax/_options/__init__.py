"""Options: the arguments that a call fuses into its operation, such as `scale` and `bias`.

A call's options are a dict that holds only those that are in use. Each value is a float, which is
passed in the kernel's parameters, or an array, which becomes an operand. A flag's value is True.

`table.py` describes every option, `values.py` checks a caller's value against that description, and
`ranges.py` has the checks of single numbers.
"""
