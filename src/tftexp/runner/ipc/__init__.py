"""What the driver, the fork server and the ranks exchange: messages, pickled tasks and results."""
