"""Find the sample's envelope, and leave out the air, tube or resin around it."""
