-- name: keys
SELECT key, count(*), sum(length(content)), max(updated_at) FROM longhaul.memory_files
WHERE tenant = %(tenant)s AND key > %(after)s GROUP BY key ORDER BY key LIMIT %(limit)s;

-- name: files
SELECT path, length(content), sha256, updated_at FROM longhaul.memory_files
WHERE tenant = %(tenant)s AND key = %(key)s ORDER BY path;

-- name: read
-- The first of them, and as many more as fit. Each counts for its path and its JSON too.
SELECT path, content FROM (
    SELECT path, content, sum(length(content) + 512) OVER (ORDER BY path) AS so_far
    FROM longhaul.memory_files
    WHERE tenant = %(tenant)s AND key = %(key)s AND path = ANY (%(paths)s::text[])
) found WHERE so_far <= %(bytes)s ORDER BY path;

-- name: delete
DELETE FROM longhaul.memory_files WHERE tenant = %(tenant)s AND key = %(key)s
  AND (%(path)s::text IS NULL OR starts_with(path || '/', %(path)s || '/'))
RETURNING path;

-- name: merges
-- The session's last, and before it those after `seen`.
SELECT path, number FROM longhaul.memory_merges WHERE session = %(session)s
  AND (number > %(seen)s::bigint
       OR number = (SELECT max(number) FROM longhaul.memory_merges WHERE session = %(session)s))
ORDER BY number DESC LIMIT %(limit)s;

-- name: write
SELECT longhaul.write_memory(
    %(session)s, %(lease)s, %(key)s, %(seen)s, %(source)s, %(target)s, %(folded)s, %(replaces)s,
    %(content)s, %(most_files)s, %(most_bytes)s);
