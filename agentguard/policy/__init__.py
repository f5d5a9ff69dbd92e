"""Policy as data: the document, its revisions in the store, and how a worker follows them."""
