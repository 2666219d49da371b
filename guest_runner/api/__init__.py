"""The driver's API as data, and the one door through which it is called."""
