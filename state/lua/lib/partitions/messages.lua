-- What each kind of message does in the partition that it is for. Any of them may come twice, or after a later one.
local clock = require('lib.core.clock')
local cooling = require('lib.steps.cooling')
local keys = require('declared.keys')
local lender = require('lib.partitions.lender')
local loans = require('lib.partitions.loans')
local names = require('lib.partitions.names')
local positions = require('lib.core.positions')
local restoring = require('lib.sessions.restoring')
local shared = require('lib.partitions.shared')
local watchers = require('lib.partitions.watchers')

local messages = {}

local KINDS = {}

function KINDS.settings(...) shared.adopt(...) end

function KINDS.recall(...) names.on_recall(...) end

function KINDS.vacate(...) names.on_vacate(...) end

function KINDS.vacated(...) names.on_vacated(...) end

function KINDS.watch(...)
  local archived = watchers.on_watch(...)
  if archived then restoring.request(archived) end
end

function KINDS.released(...) watchers.on_released(...) end

function KINDS.borrow(...) lender.on_borrow(...) end

function KINDS.started(...) lender.on_started(...) end

function KINDS.repay(...) lender.on_repay(...) end

function KINDS.answer(...) loans.on_answer(...) end

function KINDS.held(...) loans.on_held(...) end

function KINDS.cool(...) cooling.on_cool(...) end

function KINDS.cooling(...) cooling.expect(...) end

function messages.handle(json)
  local message = cjson.decode(json)
  KINDS[message[2]](unpack(message, 3))
end

-- The milliseconds until a relay is needed here.
function messages.next_due()
  return math.min((positions.score(keys.outbox(), 0) or math.huge) - clock.now, lender.next_due())
end

return messages
