"""Conv, deconv and linear: their resolved arguments, and the ops of their passes."""
