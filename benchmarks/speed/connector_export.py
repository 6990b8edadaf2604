"""TABLE to Parquet in DIRECTORY through the Spark Cassandra Connector, on Spark 3.5."""

import sys
import time

import psutil
from pyspark.sql import SparkSession

jar, table, directory = sys.argv[1:]
started = time.perf_counter()
settings = {
    "spark.master": "local[*]",
    "spark.jars": jar,
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.ui.enabled": "false",
    "spark.cassandra.connection.host": "127.0.0.1",
    "spark.cassandra.input.fetch.sizeInRows": "5000",
    "spark.cassandra.input.split.sizeInMB": "64",
    "spark.cassandra.input.consistency.level": "LOCAL_QUORUM",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MILLIS",
}
spark = SparkSession.builder.config(map=dict(settings)).getOrCreate()
rows = spark.read.format("org.apache.spark.sql.cassandra").load(keyspace="bench", table=table)
rows.write.parquet(f"{directory}/rows")
processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
cpu = sum(sum(process.cpu_times()[:2]) for process in processes)
print(f"\ntimed {cpu} {time.perf_counter() - started}")
