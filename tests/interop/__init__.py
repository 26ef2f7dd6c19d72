"""The interoperability matrix: our stack against kernel rxe, or a peer that the user names."""
