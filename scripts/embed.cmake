# Writes the files of FOLDER to NAME.c, as the table NAME of src/base/embedded.h.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.html ${FOLDER}/*.css ${FOLDER}/*.js ${FOLDER}/*.svg
     ${FOLDER}/*.jinja)
set(arrays "")
set(rows "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(MAKE_C_IDENTIFIER "file_${name}" array)
  string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}};\n")
  string(APPEND rows "    {\"${name}\", ${array}, sizeof ${array}},\n")
endforeach()
file(WRITE ${NAME}.c "#include \"base/embedded.h\"\n${arrays}"
     "const embedded_file ${NAME}[] = {\n${rows}    {0},\n};\n")
