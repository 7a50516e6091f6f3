"""The process of `prefetchd serve`."""
