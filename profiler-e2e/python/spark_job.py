"""The application "Nightly scores": two stages of long tasks, then concurrent ones of short tasks.

For each stage it prints "stage ID FUNCTION", where no stage that runs at the same time has the
same function.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import work
from pyspark import SparkConf, SparkContext, TaskContext


def parse_records(milliseconds: int) -> int:
    return work.burn(milliseconds * work.MILLISECOND)


def score_records(milliseconds: int) -> int:
    return work.burn(milliseconds * work.MILLISECOND)


def quick_red(milliseconds: int) -> int:
    return work.burn(milliseconds * work.MILLISECOND)


def quick_tan(milliseconds: int) -> int:
    return work.burn(milliseconds * work.MILLISECOND)


def run(spark: SparkContext, function: Callable[[int], int], tasks: list[int]) -> None:
    spark.setJobGroup(f"group of {function.__name__}", "")
    work_of = spark.parallelize(tasks, len(tasks))
    results = work_of.map(lambda task: (TaskContext.get().stageId(), function(task))).collect()
    os.write(1, f"stage {results[0][0]} {function.__name__}\n".encode())
    work.report(function.__name__, sum(used for _, used in results))


def main() -> None:
    settings = SparkConf().setAppName("Nightly scores").setMaster("local[2]")
    settings.set("spark.driver.host", "127.0.0.1").set("spark.driver.bindAddress", "127.0.0.1")
    settings.set("spark.ui.enabled", "false").set("spark.scheduler.mode", "FAIR")
    spark = SparkContext(conf=settings)
    os.write(1, f"application {spark.applicationId}\n".encode())
    work.await_go()
    run(spark, parse_records, [2000] * 2)
    run(spark, score_records, [2000] * 2)
    with ThreadPoolExecutor() as pool:
        for stage in [pool.submit(run, spark, it, [30] * 20) for it in (quick_red, quick_tan)]:
            stage.result()
    spark.stop()


main()
