"""Networks with update rules: forward, backward and apply. It holds no algorithm."""
