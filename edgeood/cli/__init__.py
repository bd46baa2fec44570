"""Commands: parse, call the library, print. The library is imported inside each, so that --help is instant."""
