_weft_add_module(weft INTERFACES weft.cppm IMPORTS testing)
