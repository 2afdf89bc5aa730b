"""Predict a generous tip from the City of Chicago's Taxi Trips, with all features in one set.

    python examples/taxi/tips.py [Taxi_Trips.csv]

The CSV is an export from data.cityofchicago.org; a month of trips is plenty. Without one, it is
made up. `tensorops serve --feature-sets data/taxi/sets` then serves the set to any language.
"""

import argparse
import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from pyarrow import parquet

import tensorops_server
from tensorops import (
    Bucketize,
    Clip,
    Cross,
    Feature,
    FeatureSet,
    FillNull,
    Input,
    Log,
    Lookup,
    OneHot,
    Standardize,
)

HEADER = (
    "Trip ID,Taxi ID,Trip Start Timestamp,Trip End Timestamp,Trip Seconds,Trip Miles,"
    "Pickup Census Tract,Dropoff Census Tract,Pickup Community Area,Dropoff Community Area,"
    "Fare,Tips,Tolls,Extras,Trip Total,Payment Type,Company,"
    "Pickup Centroid Latitude,Pickup Centroid Longitude,Pickup Centroid Location,"
    "Dropoff Centroid Latitude,Dropoff Centroid Longitude,Dropoff Centroid  Location"
)
TIME_FORMAT = "%m/%d/%Y %I:%M:%S %p"


def amount(column):
    """Some exports write 1,260 and $9.45 where others have 1260 and 9.45."""
    return f"""CAST(replace(replace("{column}", ',', ''), '$', '') AS DOUBLE)"""


FEATURES = {
    "speed": Feature("known_speed", Clip(min=0, max=70), Standardize()),
    "fare": Feature("fare", FillNull(value=0), Clip(min=0), Log(offset=1), Standardize()),
    "hour_sin": Feature("hour_sin"),
    "hour_cos": Feature("hour_cos"),
    "weekend": Feature("weekend"),
    "cell": Feature(["north", "east"], Cross(mod_by=64, scheme="tensorflow"), OneHot()),
    "payment": Feature("Payment Type", Lookup(vocabulary="payment"), OneHot()),
    "company": Feature("Company", Lookup(vocabulary="company"), OneHot()),
}
TAXI = FeatureSet(
    inputs={
        "Trip Start Timestamp": Input("timestamp[s]", format=TIME_FORMAT),  # On Chicago's clocks.
        **dict.fromkeys(["Trip Seconds", "Trip Miles", "Fare", "Tips"], "string"),
        **dict.fromkeys(["Payment Type", "Company"], "string"),
        **dict.fromkeys(["Pickup Centroid Latitude", "Pickup Centroid Longitude"], "float64"),
    },
    derived={
        "fare": amount("Fare"),
        "speed": f"3600 * {amount('Trip Miles')} / {amount('Trip Seconds')}",  # Null for 0 seconds.
        "known_speed": "coalesce(speed, median(speed) OVER ())",
        "hour": 'hour("Trip Start Timestamp") + minute("Trip Start Timestamp") / 60',
        "hour_sin": "sin(2 * pi() * hour / 24)",
        "hour_cos": "cos(2 * pi() * hour / 24)",
        "weekend": 'isodow("Trip Start Timestamp") >= 6',
        "north": Feature("Pickup Centroid Latitude", Bucketize(quantiles=4, mask=True)),
        "east": Feature("Pickup Centroid Longitude", Bucketize(quantiles=4, mask=True)),
        "generous": f"coalesce({amount('Tips')} > 0.2 * fare, false)",
    },
    features=FEATURES,
    labels={"generous": Feature("generous")},
    vocabularies={"company": {"top_k": 20}},
    groups={"dense": {"layout": "matrix", "features": list(FEATURES), "dtype": "float32"}},
)
EVENING_RIDE = {
    "Trip Start Timestamp": "01/31/2023 11:45:00 PM",
    "Trip Seconds": "1,260",
    "Trip Miles": "7.4",
    "Fare": "$22.25",
    "Payment Type": "Credit Card",
    "Company": "Flash Cab",
    "Pickup Centroid Latitude": 41.8996,
    "Pickup Centroid Longitude": -87.6333,
}


def make_up_trips(path, count=4000):
    """A tip is recorded only for a card, and is generous more often at night. There are gaps."""
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, HEADER.split(","))
        writer.writeheader()
        for number in range(count):
            start = datetime(2023, 1, 1) + timedelta(minutes=15 * int(rng.integers(31 * 96)))
            seconds, miles = 60 * int(rng.integers(40)), rng.lognormal(1, 0.8)
            fare, by_card = 3.25 + 2.25 * miles, rng.random() < 0.6
            is_generous = rng.random() < (0.9 if start.hour >= 18 or start.hour < 6 else 0.3)
            trip = {
                "Trip Seconds": f"{seconds:,}",
                "Trip Miles": f"{miles:.2f}",
                "Fare": f"${fare:,.2f}",
                "Tips": f"${by_card * fare * (0.25 if is_generous else 0.1):,.2f}",
                "Payment Type": "Credit Card" if by_card else "Cash",
                "Company": rng.choice(["Flash Cab", "Sun Taxi", "Taxicab Insurance Agency, LLC"]),
                "Pickup Centroid Latitude": f"{rng.normal(41.89, 0.05):.9f}",
                "Pickup Centroid Longitude": f"{rng.normal(-87.65, 0.05):.9f}",
            }
            known = {column: value for column, value in trip.items() if rng.random() > 0.02}
            when = start.strftime(TIME_FORMAT)
            writer.writerow({"Trip ID": f"{number:040x}", "Trip Start Timestamp": when, **known})
    return path


def probability(weights, dense):
    return 1 / (1 + np.exp(-dense @ weights))


def train(dense, labels):
    """Logistic regression. A one-hot always has a 1, so it needs no bias."""
    weights = np.zeros(dense.shape[1], np.float32)
    for _ in range(300):
        weights -= dense.T @ (probability(weights, dense) - labels) / len(labels)
    return weights


def main(trips, folder):
    folder.mkdir(parents=True, exist_ok=True)
    trips = trips or make_up_trips(folder / "trips.csv")
    fitted = tensorops_server.fit(trips, TAXI, folder / "sets/taxi")
    encoded = folder / "encoded.parquet"
    tensorops_server.transform(trips, fitted, encoded, outputs=["dense", "generous"])
    table = parquet.read_table(encoded)
    dense, labels = np.stack(table["dense"].to_numpy()), table["generous"].to_numpy()
    weights = train(dense, labels)
    accuracy = np.mean((probability(weights, dense) > 0.5) == labels)
    print(f"{labels.mean():.0%} of {len(labels):,} tips are generous; accuracy {accuracy:.0%}")

    # A ride that is being served has no tip yet, and a call needs no input of a label.
    ops = tensorops_server.embedded(feature_sets=folder / "sets")  # Or Client(url) of a server.
    rides = {
        "by card at night": EVENING_RIDE,
        "by card at noon": EVENING_RIDE | {"Trip Start Timestamp": "01/31/2023 12:00:00 PM"},
        "in cash at night": EVENING_RIDE | {"Payment Type": "Cash"},
    }
    served = ops.transform(list(rides.values()), f"taxi/{Path(fitted.folder).name}")
    for name, chance in zip(rides, probability(weights, served["dense"]), strict=True):
        print(f"{name}: {chance:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trips", nargs="?", type=Path, help="Such as Taxi_Trips.csv.")
    parser.add_argument("--folder", type=Path, default="data/taxi", help="Where to write.")
    main(**vars(parser.parse_args()))
