_weft_add_module(testing INTERFACES testing.cppm IMPORTS cases compare timer)
