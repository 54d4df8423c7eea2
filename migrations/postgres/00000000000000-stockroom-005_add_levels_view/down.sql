DROP VIEW stockroom_levels;
