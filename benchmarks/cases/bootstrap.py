"""1,000 bootstrap resamples of AUC on ASSISTments' held-out answers."""

import warnings

from benchmarks.harness import Case, Side, most_learners, real


def held_out_predictions(round):
    import eigm

    frame = most_learners(real("tutors/assistments09.csv.gz"), "user_id", round)
    test = frame[frame["split"] == "test"]
    with warnings.catch_warnings(action="ignore", category=eigm.DataWarning):  # some items are new
        return test.assign(p=eigm.KTIRT().fit(frame[frame["split"] == "train"]).predict(test))


CASES = [
    Case(
        f"bootstrap-{resample}",
        held_out_predictions,
        Side("eigm, all four metrics", "bootstrap:ours", {"resample": resample}),
        (Side("roc_auc_score in a loop", "bootstrap:scikit_learn", {"resample": resample}, 10, rounds=2),),
        4,
    )
    for resample in ("learners", "answers")
]
