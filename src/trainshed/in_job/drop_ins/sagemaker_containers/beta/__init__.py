"""The older toolkit kept its helpers for frameworks here."""
