"""Statistical shape models: learn one from labelled cases, and fit it to a scan."""
