"""The harness for the black-box tests, which know the gateway only as a program."""
