"""The stages that hold arguments, results, replies, state and answers to their contracts."""
