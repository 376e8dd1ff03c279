"""A sandbox serves one claim, and a claim gets one sandbox."""

from collections import Counter

from ..rig.stack import Stack
from ..workload.journal import Journal

CLAIMED_AGAIN = """
    SELECT sandbox_id FROM audit_log WHERE kind = 'sandbox.created' GROUP BY sandbox_id HAVING count(*) > 1"""
SERVED_AGAIN = """
    SELECT labels ->> 'owner' AS owner, array_agg(id) AS ids FROM sandboxes
    WHERE labels ? 'owner' AND has_run GROUP BY 1 HAVING count(*) > 1"""


async def problems(stack: Stack, journal: Journal) -> list[str]:
    handed = Counter(claim.sandbox["id"] for claim in journal.claims)
    found = journal.mix_ups + [f"{id} was handed to {count} clients" for id, count in handed.items() if count > 1]
    found += [f"{row['sandbox_id']} was created twice, by the audit log" for row in await stack.sql(CLAIMED_AGAIN)]
    found += [f"one request, of {row['owner']}, got {row['ids']}" for row in await stack.sql(SERVED_AGAIN)]
    owners = {
        row["id"]: row["owner"] for row in await stack.sql("SELECT id, labels ->> 'owner' AS owner FROM sandboxes")
    }
    for claim in journal.claims:
        if (owner := owners.get(claim.sandbox["id"])) != claim.owner:
            found.append(f"{claim.sandbox['id']} was handed to {claim.owner} and belongs to {owner}")
    return found


async def spoil(stack: Stack, journal: Journal) -> None:
    """Gives a sandbox another owner."""
    sandbox = journal.claims[0].sandbox["id"]
    await stack.sql("""UPDATE sandboxes SET labels = '{"owner": "another"}' WHERE id = %s""", sandbox)
