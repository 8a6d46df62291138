-- A session's documents, and its volumes, which are trees of files. A document is two fields of one hash: its name's
-- hash, and that with ':revision'. A volume is a chain of journal entries.
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local documents = {}

local function revision_of(session, document)
  return tonumber(redis.call('HGET', keys.docs(session), document .. ':revision')) or 0
end

function documents.volume_head(id, volume) return redis.call('HGET', keys.about(id), 'files:' .. volume) or '' end

-- The running step that may write the document or the volume, if there is one.
function documents.writer(session, document)
  local ref = redis.call('HGET', keys.writers(session), document)
  local step = ref and steps.at(ref)
  return step and step.place == 'running' and ref or nil
end

-- Why the changes cannot be stored: one is 'stale', or what it changes is 'held' by a step other than `ref`.
---@param changes { edits: DocumentEdit[]?, files: FilesEdit[]? }
function documents.conflict(session, changes, ref)
  for _, edit in ipairs(changes.edits or {}) do
    if revision_of(session, edit.document) ~= edit.revision then return 'stale' end
    if (documents.writer(session, edit.document) or ref) ~= ref then return 'held' end
  end
  for _, edit in ipairs(changes.files or {}) do
    if documents.volume_head(session, edit.volume) ~= edit.base then return 'stale' end
    if ref and (documents.writer(session, edit.volume) or ref) ~= ref then return 'held' end
  end
end

---@param run { id: string, session: string }
---@param changes { edits: DocumentEdit[]?, files: FilesEdit[]? }
function documents.write(run, step_id, changes)
  local session = run.session
  for _, edit in ipairs(changes.edits or {}) do
    local field, revision = edit.document, edit.revision + 1
    redis.call('HSET', keys.docs(session), field, call.payload(edit.value), field .. ':revision', revision)
    journal.record(run, { type = 'document', step = step_id, revision = revision }, values.keep(session, edit.change))
  end
  for _, edit in ipairs(changes.files or {}) do
    local event =
      { type = 'files', volume = edit.volume, step = step_id, previous = not edit.whole and edit.base or nil }
    local entry = journal.record(run, event, values.keep(session, edit.change), values.keep(session, edit.summary))
    redis.call('HSET', keys.about(session), 'files:' .. edit.volume, entry)
  end
end

return documents
