-- The sandbox that a worker's agents get. A worker of the release before does not say.
ALTER TABLE longhaul.leases ADD confinement text;
