# @package model
# A rebased window hides its level, which a rule needs if prices revert to a mean.
trailing: ${unless:${.rebase},none,60}
