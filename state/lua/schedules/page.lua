#!lua flags=no-writes
-- The next schedules by id: of all, of a principal, or of a session.
local keys = require('declared.keys')
local replies = require('declared.replies')
local schedules = require('lib.runs.schedules')

---@param args schedules.page
---@return StoredSchedules
return function(args)
  local index, prefix = args.by and keys.schedules_by(args.by) or keys.schedule_names(), args.of or ''
  local ids =
    redis.call('ZRANGEBYLEX', index, '(' .. prefix .. args.after, '(' .. prefix .. '~', 'LIMIT', 0, args.count)
  for i, member in ipairs(ids) do
    ids[i] = string.sub(member, #prefix + 1)
  end
  local found = schedules.several(ids)
  return replies.StoredSchedules({ schedules = found, more = #ids == args.count or #found < #ids })
end
