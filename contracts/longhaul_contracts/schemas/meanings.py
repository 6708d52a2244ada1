"""What the reference says of each limit and code. A new one needs a line here."""

from longhaul_contracts.errors import Code

# Units, what only workers see, and what belongs to features that have contracts alone.
UNLISTED = {
    *("KIB", "MIB", Code.FENCED),
    *("AUTHORITY_LIFETIME_SECONDS", "AUTHORITY_SKEW_SECONDS"),
    *("DOWNLOAD_SECONDS", "ERROR_BODY_BYTES", "ERROR_MESSAGE_CHARS"),
}

# What is limited, and what happens past the limit.
LIMITS = {
    "FRAME_BYTES": ("a frame or request from the product", "`longhaul.frame-too-large`"),
    "EVENT_BODY_BYTES": ("a durable event's body", "cut, with `overflow`"),
    "DELTA_BYTES": ("a delta", "split"),
    "ATTACHMENT_BYTES": ("an attachment (reserved)", "rejected"),
    "PAYLOAD_BYTES": ("a stored payload", "no grant: `longhaul.frame-too-large`"),
    "OPAQUE_BYTES": ("`profile.data`, `extensions`", "rejected"),
    "PRODUCT_EVENT_BYTES": ("a `product.*` payload (reserved)", "rejected"),
    "JSON_DEPTH": ("nested objects and lists, counting the frame", "rejected"),
    "SAFE_INTEGER": ("an integer, of either sign", "rejected"),
    "ID_CHARS": ("an id or a name", "rejected"),
    "DETAIL_CHARS": ("a refusal's `detail`", "cut in the middle"),
    "QUEUED_PROMPTS": ("a session's queued prompts and steers", "`longhaul.queue-full`"),
    "EARLY_COMMANDS": ("a session's early commands", "`longhaul.command-gap` at once"),
    "STEERS_PER_TURN": ("a turn's steers", "queued"),
    "WORKERS_LOST_PER_TURN": ("workers in a row that die in one turn", "`longhaul.worker-lost`"),
    "TURN_SECONDS": ("a turn's running time, by default", "`longhaul.turn-timeout`"),
    "OPEN_CALLS": (
        "a turn's running calls and open requests",
        "a call is denied, a question dropped",
    ),
    "QUESTIONS_PER_REQUEST": ("a request's questions", "not put to the user"),
    "STANDING_APPROVALS": ("a session's `allow-always` answers", "the oldest is forgotten"),
    "REPLAY_EVENTS": ("a replay page with no `limit`", "ask again"),
    "SESSIONS_PER_PAGE": ("`limit` of the `sessions` query", "rejected"),
    "COMMAND_GAP_SECONDS": ("an early command's wait, by default", "`longhaul.command-gap`"),
    "RPC_DEADLINE_MS": ("a reverse call's `deadlineMs` (reserved)", "rejected"),
    "GRANT_SECONDS": ("the time to start using a grant", "HTTP 403"),
}

CODES = {
    Code.ADMISSION_REJECTED: "The bootstrap asks for something that is not supported.",
    Code.CONFIGURATION_CONFLICT: "The session is bound to a different body.",
    Code.SESSION_CONFLICT: "`sessionId` is not the subject's session.",
    Code.AUTHORITY_DENIED: "Reserved for control authority.",
    Code.AUTHORITY_CONFIGURATION_INVALID: "Reserved for control authority.",
    Code.UNKNOWN_POOL: "The operator has configured no such pool.",
    Code.STALE_GENERATION: "A higher `connectionGeneration` has been seen.",
    Code.INVALID_COMMAND: "A command or bootstrap has a bad field, or a command is not supported.",
    Code.INVALID_FRAME: "A request is malformed, or a frame is and names no command.",
    Code.FRAME_TOO_LARGE: "A frame, a request or an upload is over its limit.",
    Code.UNKNOWN_SESSION: "The session is not bound.",
    Code.COMMAND_CONFLICT: "The id was used for another body, or the number by another command.",
    Code.COMMAND_GAP: "An earlier number, or the bootstrap, did not arrive.",
    Code.ALREADY_ANSWERED: "The permission or question has its outcome already.",
    Code.UNKNOWN_REQUEST: "There is no such request, queued prompt or running task.",
    Code.QUEUE_FULL: "Too many prompts are queued.",
    Code.SESSION_BLOCKED: "Reserved for guards.",
    Code.UNKNOWN_QUERY: "There is no query of that name.",
    Code.UNKNOWN_PAYLOAD: "The session has no such payload (HTTP 404).",
    Code.PAYLOAD_MISMATCH: "The bytes do not have the promised size and hash (HTTP 422).",
    Code.STORAGE_FAILED: "The payload store could not write (HTTP 507).",
    Code.RPC_DEADLINE: "Reserved for reverse calls.",
    Code.UNAVAILABLE: "Something that longhaul needs is away. Try again.",
    Code.INTERNAL: "A fault in longhaul. The service's log has the cause.",
    Code.PROMPT_DROPPED: "Only in the Python client: the prompt that it awaited was dropped.",
    Code.AGENT_MISSING: "A turn failed: the worker lacks the provider or its program.",
    Code.AGENT_FAILED: "A turn failed: the agent did not start, or broke down.",
    Code.MODEL_AUTHENTICATION: "A turn failed: the model's key is missing or was refused.",
    Code.MODEL_ERROR: "A turn failed: the model gave an error.",
    Code.WORKSPACE_FAILED: "A turn failed: a folder cannot be used or restored, or `setup` failed.",
    Code.WORKER_LOST: "A turn failed: three workers in a row died during it.",
    Code.TURN_TIMEOUT: "A turn failed: it ran for longer than `turnTimeoutSeconds`.",
    Code.AGENT_SILENT: "A turn failed: the agent showed no sign of life, and was killed.",
    Code.CHECKPOINT_FAILED: "A turn failed: its work could not be saved, and is on one worker.",
    Code.INVALID_OUTPUT: "Reserved for `outputSchema`.",
}
