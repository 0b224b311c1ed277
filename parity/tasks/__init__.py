"""What a network is asked to learn: the interface that every task has, and a folder for each built-in one."""
