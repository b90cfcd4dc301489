receiver:
  text: 1.df8475800.165a0bc00.46.cd110d018a7e.4ITdEQAAAAACAAMARgACBAI
  values:
    entries:
      '3': [299730144, 2]
      '70': [299730144, 3]
    epoch_ns: 6000000000
    incarnation: 225473116342910
    mx: 299730144
    process: 70
    skew_ns: 60000000000
sender:
  text: 1.df8475800.165a0bc00.3.c9478df9b7a7.4ITdEQAAAAQIAAAAAAAAAAAA
  values:
    entries:
      '3': [299730144, 1]
    epoch_ns: 6000000000
    incarnation: 221309161813927
    mx: 299730144
    process: 3
    skew_ns: 60000000000
stamp:
  text: 1-18f521dec0a00000-18f521dec0a04dff-66532d56b0600afa-a
  values: {clock: a, hlc: 1798380866802548736, sent_ns: 1798380866802568703, span_id: 7373286865285155578}
