"""What every stored file shares: its types, their encoding, and the upgrade of old versions."""
