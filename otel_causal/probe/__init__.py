"""`probe` measures its machine's clock against a `serve`. It loads neither numpy nor gRPC."""
