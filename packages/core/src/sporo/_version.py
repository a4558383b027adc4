"""The version of sporo-core. The build reads it from here."""

VERSION = "0.1.0"
API_VERSION = f"2.10.0+sporo.{VERSION}"  # the level that programs test, labelled with core's version
