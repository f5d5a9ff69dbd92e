"""The stages that deal with a dependency that fails or hangs."""
