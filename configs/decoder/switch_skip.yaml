name: switch_skip
join: concat # of the unpooled map and the encoder's: concat, or max
