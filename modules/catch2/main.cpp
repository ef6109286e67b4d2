import weft.catch2;

int main(int argc, char** argv) { return weft::run_catch2(argc, argv); }
