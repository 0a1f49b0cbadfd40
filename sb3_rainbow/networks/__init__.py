"""The networks: encoders, layers, value heads and the policies that join them."""
