export module own_module;

export void set_to_seven_in_a_module(unsigned char* byte);
