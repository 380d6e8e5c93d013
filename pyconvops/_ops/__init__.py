"""The ops: each is one class, which `op.Op` describes, in the module of its family."""
