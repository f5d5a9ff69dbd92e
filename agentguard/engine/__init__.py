"""The pipeline that every guarded call goes through, and what it is made of."""
