apiVersion: v2
name: ringsync
description: Keeps a warehouse equal to Apache Cassandra by reading SSTables, not by querying.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
