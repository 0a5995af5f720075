"""Options: all that a call fuses into its operation. Start at `table.py`.

A call's options are a dict that holds only those that are in use. Each value is a float, which
travels with the launch, or an array, which becomes an operand. A flag is True.
"""
