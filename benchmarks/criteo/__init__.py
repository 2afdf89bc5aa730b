"""The standard recipe for Criteo's click logs, offline and online, against its peers."""
