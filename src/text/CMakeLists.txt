quern_library(chat
  stop_strings.cpp
  USES quern_base)
