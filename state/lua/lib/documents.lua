-- A session's documents. Each is two fields of one hash: its name's hash, and that with ':revision'.
--include records

local function revision_of(session, document)
  return tonumber(redis.call('HGET', key.docs .. session, document .. ':revision')) or 0
end

-- The running step that may write the document, if there is one.
local function writer_of(session, document)
  local ref = redis.call('HGET', key.writers .. session, document)
  local step = ref and load_step(split_ref(ref))
  return step and step.place == 'running' and ref or nil
end

-- `edit` has document, revision (the one that it was made from), and the payloads value and change.
local function write_document(run, step_id, edit)
  redis.call('HSET', key.docs .. run.session, edit.document, ARGV[edit.value],
    edit.document .. ':revision', edit.revision + 1)
  record(run, {type = 'document', step = step_id, revision = edit.revision + 1}, keep(run.session, edit.change))
end
