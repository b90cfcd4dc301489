from otel_causal.cli import main

main()
