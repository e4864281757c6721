"""The types and services that every other layer shares."""
